# Sourced by ci/lint and ci/test: runs every step even after a failure, and sums them up at the end.

summary=()
failures=0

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
    if [ "$outcome" = FAILED ] || { [ "$outcome" != ok ] && [ "${CI:-}" = true ]; }; then
        failures=$((failures + 1))
    fi
    summary+=("$(printf '%-8s %4ds  %s' "$outcome" $((SECONDS - started)) "$title")")
}

# Prints the summary, and exits with a non-zero status if any step failed.
conclude() {
    printf '\n'
    printf '%s\n' "${summary[@]}"
    if [ "$failures" -gt 0 ]; then
        echo "$0: $failures of ${#summary[@]} steps did not pass"
        exit 1
    fi
}
