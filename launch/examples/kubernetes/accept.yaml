# `fabscope accept` on the MPI Operator. Set the image, the number of workers, the name of your RDMA
# resource, and a volume claim that all nodes can write to.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: accept
spec:
  slotsPerWorker: 8
  launcherCreationPolicy: WaitForWorkersReady
  runPolicy:
    cleanPodPolicy: Running
    backoffLimit: 0  # A fabric that fails is a result, and no reason to start again.
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: launcher
              image: fabscope
              command:
                - bash
                - -c
                - |
                  # The report and the cabling file name the nodes, and not their pods.
                  while read -r worker slots; do
                    node=$(ssh -n -o ConnectionAttempts=30 "$worker" hostname) || node=$worker
                    printf 'Host %s\nHostName %s\n' "$node" "$worker" >>/etc/ssh/ssh_config.d/nodes.conf
                    echo "$node $slots"
                  done </etc/mpi/hostfile >/tmp/hosts
                  unset OMPI_MCA_orte_default_hostfile
                  exec fabscope accept --hostfile /tmp/hosts --out /results/day1 -- --mca plm_rsh_no_tree_spawn 1
              volumeMounts:
                - {name: results, mountPath: /results}
          volumes:
            - {name: results, persistentVolumeClaim: {claimName: results}}
    Worker:
      replicas: 64
      template:
        spec:
          hostNetwork: true
          dnsPolicy: ClusterFirstWithHostNet
          containers:
            - name: worker
              image: fabscope
              # A process that sshd starts gets its limits.
              command: [bash, -c, "ulimit -l unlimited; exec /usr/sbin/sshd -De"]
              ports:
                - {containerPort: 2222, hostPort: 2222}  # So no node gets two workers.
              securityContext:
                capabilities:
                  add: [IPC_LOCK, SYS_RESOURCE, SYS_CHROOT, NET_ADMIN]  # The last reads the modules.
              resources:
                limits: {nvidia.com/gpu: 8, rdma/hca: 1}
              volumeMounts:
                - {name: results, mountPath: /results}
                - {name: memory, mountPath: /dev/shm}
                - {name: lldpd, mountPath: /run/lldpd.socket}
          volumes:
            - {name: results, persistentVolumeClaim: {claimName: results}}
            - {name: memory, emptyDir: {medium: Memory}}
            # Remove this and its mount if the nodes do not run lldpd.
            - {name: lldpd, hostPath: {path: /run/lldpd.socket, type: Socket}}
