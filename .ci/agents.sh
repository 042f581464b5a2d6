# Sourced by .ci/run. Installs the real Codex CLI and Claude Code, and exports REPLICA_AGENTS_BIN.

agents_home="${REPLICA_CI_CACHE:-/var/tmp/replica-ci}/agents"
export REPLICA_AGENTS_BIN="$agents_home/node_modules/.bin"

install_agents() (
    set -eu
    packages="@openai/codex@0.177.4 @anthropic-ai/claude-code@2.1.358"
    umask 022  # a sandbox's user is not the one who installs
    mkdir -p "$agents_home"
    cd "$agents_home"
    exec 9>lock
    flock 9
    if [ "$(cat installed 2>/dev/null)" != "$packages" ]; then
        # shellcheck disable=SC2086
        npm install --prefix . --no-audit --no-fund --loglevel=error $packages
        echo "$packages" >installed
    fi
)
install_agents
