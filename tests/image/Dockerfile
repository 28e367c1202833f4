# The test cluster's image, with the programs that tests outside tests/cluster need. `tests/image/run` builds it.
FROM eaco-slurm-test
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    && apt-get install -y --no-install-recommends fish lua5.4 prometheus systemd zsh \
    && apt-get clean

# The tests expect a host on which EaCO is not set up. Each run brings its own copy of the checkout.
COPY . /opt/checkout
RUN /opt/eaco/bin/pip install --no-cache-dir --editable '/opt/checkout[dev]' \
    && rm -rf /opt/checkout /etc/eaco /usr/local/bin/eaco /usr/local/bin/eaco-sbatch
WORKDIR /opt/checkout
