"""Timing a command in an image that has no Python: one `sh` stands in for the probe, and answers as it does."""

from runner.measure.probe_link import Probe
from runner.measure.side import Side
from runner.partitions.container_scripts import SWEEP
from runner.probe.command import STRICT_PIPES
from runner.probe.protocol import MARK
from runner.workflow.spec import BenchmarkSpec

NOTE = (
    "The image has no Python 3.10 or later, so the command was timed by its shell. The time includes starting a "
    "subshell, and CPU time and memory were not measured."
)
_BEST_SHELL = 'command -v bash >/dev/null && exec bash -c "$0" sh "$@"; exec /bin/sh -c "$0" sh "$@"'
# Times are whole microseconds, written without their point. bash and BusyBox have a clock of their own.
_TIMER = (
    SWEEP
    + r"""
_reply() { printf '\n%s{%s}\n' "$_mark" "$1"; }
_mark=$1 _command=$2 _prelude='set -e'
case $_command in *'|'*) (set -Eo pipefail && trap : ERR) 2>/dev/null && _prelude=$3 ;; esac
set --
if [ "$EPOCHREALTIME" ]; then
    _read_clock() { _now=$EPOCHREALTIME; _now=${_now%[.,]*}${_now#*[.,]}; }
else
    _read_clock() { _now=$(date +%s%N); _now=${_now%???}; }
fi
while read -r _request; do
    _read_clock
    _started=$_now
    (eval "$_prelude"; eval "$_command") </dev/null >&2
    _status=$?
    _read_clock
    sweep
    case $_now in
        *[!0-9]*) ;;
        ????????????????) _reply "\"result\": {\"status\": $_status, \"seconds\": $((_now - _started))e-6}"; continue ;;
    esac
    _reply '"error": "The image has no clock finer than a second. Add Python 3.10 or bash to it."'
done
"""
)


def start_timer(side: Side, spec: BenchmarkSpec, command: str, env: dict[str, str]) -> Probe:
    return Probe(side, spec, ["/bin/sh", "-c", _BEST_SHELL, _TIMER, MARK.decode(), command, STRICT_PIPES], env)
