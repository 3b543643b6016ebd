# From the top of the checkout:
#   docker build -f launch/examples/kubernetes/Dockerfile -t fabscope .
# Debian's image gives the host backend alone. For NCCL, make BASE an image with nvcc and NCCL.
ARG BASE=debian:12

FROM condaforge/miniforge3 AS portable
COPY . /source
RUN /source/launch/build-portable-plugin /portable

FROM $BASE
COPY . /source
RUN cd /source && launch/setup \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        openssh-server lldpd ethtool infiniband-diags \
    && cmake --preset default && cmake --build --preset default && cmake --install build \
    && rm -r /source/build /var/lib/apt/lists/*
COPY --from=portable /portable/lib /opt/fabscope-portable

# The MPI Operator mounts the keys. The workers share their node's network, where port 22 is taken.
RUN mkdir -p /run/sshd \
    && printf 'Port 2222\nStrictModes no\n' >/etc/ssh/sshd_config.d/fabscope.conf \
    && printf 'Port 2222\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel error\n' \
        >/etc/ssh/ssh_config.d/fabscope.conf
