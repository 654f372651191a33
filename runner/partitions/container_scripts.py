"""What holds a container's processes together. It is all `sh`, since an image need not have anything else."""

LIFELINE_VARIABLE = "DAISY_LIFELINE"

SWEEP = r"""
sweep() {
    [ "$DAISY_LIFELINE" ] || return 0
    clean=0
    while [ $clean -lt 2 ]; do
        clean=$((clean + 1))
        for file in /proc/[0-9]*/stat; do
            read -r line <"$file" || continue
            set -- "${line%% *}" ${line##*") "}
            [ "$3" = 1 ] && [ "$1" != "$DAISY_LIFELINE" ] && kill -9 "$1" && clean=0
        done
    done 2>/dev/null
}
"""
"""Shell code that defines `sweep`, which kills a container's orphans. Outside one they may be daemons, and are left."""

WRAPPER = (
    SWEEP
    + r"""
read -r go
exec 3>&2 2>/dev/null
/bin/sh -c 'echo $$; exec "$@" 2>&3 3>&-' sh "$@"
status=$?
sweep
exit $status
"""
)
"""A script that waits for a line (the SDK loses earlier output), then prints a process id and runs its arguments."""

LIFELINE = r"""
set -- $(ls -nd /daisy)
owner=$3:$4
hand_back() { chown -Rh "$owner" /workspace /daisy /cache; }
trap 'kill -9 -1; hand_back' EXIT
trap exit TERM INT HUP PIPE
echo "lifeline $$"
exec 2>/dev/null
while read -r request pid; do
    answer=0
    case $request in
        kill) kill -9 "$pid" ;;
        hand-back) hand_back ;;
        out-of-memory)
            for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
                [ -r $file ] && while read -r name count; do [ "$name" != oom_kill ] || answer=$count; done <$file
            done ;;
    esac
    echo "$answer"
done
"""
"""The container's main process. It ends, and the container with it, when the runner closes its input or dies."""
