# Sourced by .ci/run, as root. Starts a real Docker engine that has no network, and makes a small test image.
# Exports DOCKER_HOST and REPLICA_TEST_IMAGE.

docker_home="${REPLICA_CI_CACHE:-/var/tmp/replica-ci}/docker"
export DOCKER_HOST="unix://$docker_home/docker.sock"
export REPLICA_TEST_IMAGE=replica-test:1

start_docker() (
    set -eu
    mkdir -p "$docker_home"
    cd "$docker_home"
    exec 9>lock
    flock 9
    export PATH="$docker_home/programs/usr/sbin:$docker_home/programs/usr/bin:$PATH"

    if [ ! -e programs/unpacked ]; then
        apt-get update -qq
        apt-get download -qq docker.io containerd runc tini mmdebstrap
        for package in ./*.deb; do dpkg -x "$package" programs; done
        rm ./*.deb
        touch programs/unpacked
    fi

    if ! docker info >/dev/null 2>&1; then
        rm -rf docker.pid exec
        # Its own network and mount namespaces keep it from changing the machine's.
        setsid unshare --mount --net dockerd -H "$DOCKER_HOST" --data-root "$PWD/data" --exec-root "$PWD/exec" \
            --pidfile "$PWD/docker.pid" --bridge=none --iptables=false --ip6tables=false --ip-forward=false \
            --ip-masq=false --storage-driver=overlay2 --cgroup-parent=replica-ci </dev/null >dockerd.log 2>&1 9>&- &
        timeout 120 sh -c 'until docker info >/dev/null 2>&1; do sleep 0.5; done' || { tail dockerd.log; exit 1; }
    fi

    if ! docker image inspect "$REPLICA_TEST_IMAGE" >/dev/null 2>&1; then
        rm -rf image
        unshare --mount mmdebstrap --quiet --variant=essential \
            --include=python3,python-is-python3,python3-pip,procps,git,libstdc++6 bookworm image
        python3 -m pip install --quiet --python-version 3.11 --only-binary :all: \
            --target image/usr/local/lib/python3.11/dist-packages numpy matplotlib pymupdf
        tar -C image -c . | docker import --change 'ENV NVIDIA_VISIBLE_DEVICES=all' - "$REPLICA_TEST_IMAGE"
        rm -rf image
    fi
)
start_docker
