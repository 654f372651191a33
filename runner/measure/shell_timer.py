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
NO_METERS = "counters and sensors are read by Python 3.10 or later, which the image does not have"
_BEST_SHELL = 'command -v bash >/dev/null && exec bash -c "$0" sh "$@"; exec /bin/sh -c "$0" sh "$@"'
# Times are whole microseconds, written without their point. bash and BusyBox have a clock of their own.
_TIMER = (
    SWEEP
    + r"""
_reply() { printf '\n%s{%s}\n' "$_mark" "$1"; }
_mark=$1 _command=$2 _prelude='set -e' _output=$4 _ctl=$5 _ack=$6
mkdir -p "${_output%/*}"
case $_command in *'|'*) (set -Eo pipefail && trap : ERR) 2>/dev/null && _prelude=$3 ;; esac
set --
if [ "$EPOCHREALTIME" ]; then
    _read_clock() { _now=$EPOCHREALTIME; _now=${_now%[.,]*}${_now#*[.,]}; }
else
    _read_clock() { _now=$(date +%s%N); _now=${_now%???}; }
fi
_run() { (eval "$_prelude"; eval "$_command") </dev/null >&2; }
_enable() { [ "$_started" ] || { _stretches=$((_stretches + 1)); _read_clock; _started=$_now; }; }
_disable() { _read_clock; [ -z "$_started" ] || _total=$((_total + _now - _started)); _started=; }
_serve() {
    { _run 6>&- 7>&-; printf '\nended %s\n' $? >&6; } &
    while read -r _word _status <&6; do
        case $_word in enable) _enable ;; disable) _disable ;; ended) break ;; '') continue ;; esac
        printf 'ack\n\000' >&7
    done
}
while read -r _request; do
    : >"$_output"
    _total=0 _stretches=0 _started=
    if [ "$_ctl" ]; then
        rm -f "$_ctl" "$_ack"; mkfifo -m 666 "$_ctl" "$_ack"
        _serve 6<>"$_ctl" 7<>"$_ack"
    else
        _enable; _run; _status=$?
    fi
    _disable
    sweep
    _result="\"status\": $_status, \"seconds\": ${_total}e-6, \"stretches\": $_stretches"
    case $_now in
        *[!0-9]*) ;;
        ????????????????) _reply "\"result\": {$_result}"; continue ;;
    esac
    _reply '"error": "The image has no clock finer than a second. Add Python 3.10 or bash to it."'
done
"""
)


def start_timer(side: Side, spec: BenchmarkSpec, command: str, env: dict[str, str], files: list[str]) -> Probe:
    """`files` are the one that the command may report to and, in control mode, its two FIFOs."""
    return Probe(side, spec, ["/bin/sh", "-c", _BEST_SHELL, _TIMER, MARK.decode(), command, STRICT_PIPES, *files], env)
