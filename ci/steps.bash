# Sourced by ci/lint and ci/test: runs every step even after a failure, and sums them up at the end.

scratch=$(mktemp -d) || exit
: >"$scratch/summary"
asides=()

# Ends whatever still runs aside. A script that sets its own trap calls this from it.
clean_up() {
    local group
    for group in ${asides[@]+"${asides[@]}"}; do
        kill -- "-$group" 2>/dev/null
    done
    rm -rf "$scratch"
}
trap clean_up EXIT

# step TITLE COMMAND...
# A command exits with 77 to say that it cannot run on this machine, which is a failure only with CI=true.
step() {
    local title=$1 started=$SECONDS status=0 outcome=FAILED
    shift
    printf '\n==> %s\n' "$title"
    "$@" || status=$?
    case $status in
        0) outcome=ok ;;
        77) outcome="NOT RUN" ;;
    esac
    printf '%-8s %4ds  %s\n' "$outcome" $((SECONDS - started)) "$title" >>"$scratch/summary"
}

# aside COMMAND...
# Runs steps in the background. `conclude` waits for them and shows their output.
aside() {
    # A process group of its own can be ended as a whole, and does not ignore SIGINT.
    set -m
    "$@" </dev/null >"$scratch/aside-${#asides[@]}" 2>&1 &
    asides+=($!)
    set +m
}

# Prints how many steps have not passed so far.
failures() {
    if [ "${CI:-}" = true ]; then grep -vc ^ok "$scratch/summary"; else grep -c ^FAILED "$scratch/summary"; fi
}

# Prints the summary, and exits with a non-zero status if any step failed.
conclude() {
    local index
    for ((index = 0; index < ${#asides[@]}; index++)); do
        wait "${asides[index]}" || echo "FAILED       -  steps in the background were cut short" >>"$scratch/summary"
        cat "$scratch/aside-$index"
    done
    asides=()
    printf '\n'
    cat "$scratch/summary"
    if [ "$(failures)" -gt 0 ]; then
        echo "$0: $(failures) of $(grep -c '' "$scratch/summary") steps did not pass"
        exit 1
    fi
}
