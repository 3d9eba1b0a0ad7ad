#!/usr/bin/env bash
# A drop-in for AMD's script of the same name:
#
#     source zentf_env_setup.sh [python|c++|java] [zentf-run options]
#
# Exports what zentf-run would set, and prints it. For bash and zsh.

_zentf_env_setup() {
    local launcher language=python exports
    launcher="$(dirname -- "$1")/zentf-run"
    shift
    [ -x "$launcher" ] || launcher=$(command -v zentf-run) || {
        echo "zentf_env_setup.sh: error: zentf-run is not on PATH; install zentf-launch or activate its environment" >&2
        return 127
    }
    case "${1-}" in
        "" | -*) ;;
        *) language=$1; shift ;;
    esac
    exports=$("$launcher" --print-env --language "$language" "$@") || return
    eval "$exports"
    printf '%s\n' "$exports" | sed -e '/^export ZENTF_LAUNCH_RECORD=/d' -e 's/^export //'
}

if [ "${BASH_SOURCE[0]-}" = "$0" ]; then
    echo "zentf_env_setup.sh: error: it must change your shell; run: source $0" >&2
    exit 2
fi
_zentf_env_setup "${BASH_SOURCE[0]:-$0}" "$@"
eval "unset -f _zentf_env_setup; return $?"
