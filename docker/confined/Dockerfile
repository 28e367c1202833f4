# The image for EACO_SLURM=26.05. It has no PyTorch, clients of sbatch or PostgreSQL, so that it builds quickly.
ARG BASE
FROM $BASE
ARG DEBIAN_FRONTEND=noninteractive

# The building machine's certificates and package settings, if it has any.
COPY host/ /
# The base is Debian 13, as for 24.11. Raising it to forky is quicker than a second debootstrap.
RUN find /etc/apt/sources.list* -type f -exec sed -i s/trixie/forky/g {} + \
    && printf '%s\n' force-unsafe-io 'path-exclude=/usr/share/doc/*' 'path-exclude=/usr/share/man/*' >/etc/dpkg/dpkg.cfg.d/lean \
    && apt-get update && apt-get dist-upgrade -y --no-install-recommends \
    && apt-get install -y --no-install-recommends \
        bsdutils ca-certificates gcc libc6-dev make mariadb-server munge procps python3-tqdm python3-venv \
        runit slurm-client slurm-wlm-mysql-plugin slurmctld slurmd slurmdbd \
    && apt-get clean

COPY requirements.txt /tmp/
RUN python3 -m venv /opt/eaco && /opt/eaco/bin/pip install --no-cache-dir -r /tmp/requirements.txt \
    && useradd -m -s /bin/bash -u 1001 user1 && useradd -m -s /bin/bash -u 1002 user2 \
    && install -d -o slurm /var/lib/eaco /var/spool/slurmctld /var/lib/power && install -d -o munge /run/munge

# slurmdbd dies now and then with client error 5027 under libmariadb3 11.8.9, so it alone gets Debian 12's.
RUN mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1) \
    && echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm main" > /tmp/old.list \
    && set -- -o Dir::Etc::SourceList=/tmp/old.list -o Dir::Etc::SourceParts=- \
    && apt-get "$@" update && cd /tmp && apt-get "$@" download libmariadb3/bookworm \
    && dpkg-deb -x libmariadb3_*.deb /opt/mariadb-10 && rm -rf /tmp/* /var/lib/apt/lists/*

COPY source /opt/source
RUN cd /opt/source/docker && make -C emulator install \
    && /opt/eaco/bin/pip install --no-cache-dir --no-deps --no-build-isolation /opt/source \
    && sed -i -f confined/slurm.conf.sed etc/slurm.conf && cp confined/cgroup.conf etc/ \
    && sh set-up.sh
