# Records a PyTorch job, whose image stays as it is. Copy the parts marked "fabscope" into your own
# job. `fabscope watch` and `fabscope analyze` read /results/train from any pod with that volume.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  selector: {job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      initContainers:  # fabscope
        - name: fabscope
          image: fabscope
          command: [cp, -R, /opt/fabscope-portable/., /fabscope]
          volumeMounts:
            - {name: fabscope, mountPath: /fabscope}
      containers:
        - name: train
          image: your-training-image
          command:
            - bash
            - -c
            - |
              export LD_LIBRARY_PATH=/fabscope:$LD_LIBRARY_PATH  # fabscope
              exec torchrun --nnodes 2 --nproc-per-node 8 --node-rank "$JOB_COMPLETION_INDEX" \
                --master-addr train-0.train train.py
          env:  # fabscope
            - {name: NCCL_PROFILER_PLUGIN, value: libnccl-net-fabscope.so}
            - {name: FABSCOPE_OUT, value: /results/train}
          securityContext:
            capabilities: {add: [IPC_LOCK]}
          resources:
            limits: {nvidia.com/gpu: 8, rdma/hca: 1}
          volumeMounts:
            - {name: memory, mountPath: /dev/shm}
            - {name: fabscope, mountPath: /fabscope}  # fabscope
            - {name: results, mountPath: /results}  # fabscope
      volumes:
        - {name: memory, emptyDir: {medium: Memory}}
        - {name: fabscope, emptyDir: {}}  # fabscope
        - {name: results, persistentVolumeClaim: {claimName: results}}  # fabscope
