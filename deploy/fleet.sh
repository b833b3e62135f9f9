#!/bin/sh
# What `make fleet`, `make fleet-run` and `make fleet-down` do.
set -eu

deploy=$(cd "$(dirname "$0")" && pwd -P)
settings=$deploy/.env

fail() {
    printf 'fleet: %s\n' "$1" >&2
    exit 2
}

compose() {
    if docker compose version >/dev/null 2>&1; then
        (cd "$deploy" && exec docker compose "$@")
    else
        command -v docker-compose >/dev/null || fail "Docker Compose is not installed"
        (cd "$deploy" && exec docker-compose "$@")
    fi
}

setting() {
    sed -n "s/^FLEET_$1='\{0,1\}\([^']*\)'\{0,1\}\$/\1/p" "$settings"
}

remember() {
    case $2 in *\'* | *:*/* | */*:*) fail "Compose cannot take the quote or the colon in $2" ;; esac
    (
        umask 077
        { grep -v "^FLEET_$1=" "$settings" || true; printf "FLEET_%s='%s'\n" "$1" "$2"; } >"$settings.new"
        mv "$settings.new" "$settings"
    )
}

remember_once() {
    [ -n "$(setting "$1")" ] || remember "$@"
}

secret() {
    od -An -N24 -tx1 /dev/urandom | tr -d ' \n'
}

make_folder() {
    [ -d "$1" ] || { mkdir -p -- "$1" && { [ -z "${SUDO_UID:-}" ] || chown -- "$SUDO_UID:$SUDO_GID" "$1"; }; }
}

was_started() {
    [ -f "$settings" ] && [ -n "$(setting USER)" ]
}

up() {
    engine=$(docker info) || fail "no Docker engine answers: install or start one"
    (umask 077 && touch "$settings")
    for name in ${FLEET_GIVEN:-}; do
        value=$(printenv "$name")
        case $name:$value in
        WORKERS:*[!0-9]* | PORT:*[!0-9]*) fail "$name must be a whole number, not $value" ;;
        DATA:*) make_folder "$value" && value=$(cd -- "$value" && pwd -P) || fail "DATA must be a folder" ;;
        esac
        remember "$name" "$value"
    done
    remember_once TOKEN "$(secret)"
    remember_once S3_SECRET "$(secret)"
    remember_once DATA "$(dirname "$deploy")/data"
    remember_once IMAGE asyncmr
    make_folder "$(setting DATA)"
    # shellcheck disable=SC2012 # `stat` has other flags on macOS.
    case $(id -u):$engine in
    *rootless*) remember_once USER 0:0 ;; # Such an engine maps the container's root to the host's user.
    0:*) remember_once USER "$(ls -nd -- "$(setting DATA)" | awk '{print $3 ":" $4}')" ;;
    *) remember_once USER "$(id -u):$(id -g)" ;;
    esac

    base=$(setting BASE)
    docker build --file "$deploy/Dockerfile" --tag "$(setting IMAGE)" ${base:+--build-arg "BASE=$base"} "$deploy/.."
    case $(setting S3) in
    "" | 0) compose --profile s3 stop s3 && compose up --detach --wait ;;
    *) compose --profile s3 up --detach --wait ;;
    esac
    code='import os, sys; from asyncmr.master.status.sign_in import link; print(link(sys.argv[1], os.environ["ASYNCMR_TOKEN"]))'
    link=$(compose exec -T master python -c "$code" "http://$(compose port master 7420)" </dev/null)
    printf '\nDashboard: %s\n' "$link"
    printf 'Data:      %s\n' "$(setting DATA)"
    echo 'Run a job: make fleet-run JOB=job.py INPUT=data/books OUT=data/counts'
}

check_shared() {
    case $1 in *://*) return ;; esac
    folder=$1
    while [ ! -d "$folder" ]; do folder=$(dirname -- "$folder"); done
    case $(cd -- "$folder" && pwd -P)/ in
    "$(setting DATA)"/*) ;;
    *) fail "the fleet sees only $(setting DATA), not $1: move it there, or \`make fleet DATA=folder\`" ;;
    esac
}

run() {
    [ -n "${JOB:-}" ] && [ -n "${INPUT:-}" ] && [ -n "${OUT:-}" ] ||
        fail 'usage: make fleet-run JOB=job.py INPUT=data/books OUT=data/counts [FLAGS="--overwrite"]'
    [ -f "$JOB" ] || fail "there is no job file $JOB"
    was_started && [ -n "$(compose ps --quiet master)" ] || fail "no fleet is up: \`make fleet\` starts one"
    set -f # asyncmr expands globs itself.
    # shellcheck disable=SC2086 # INPUT is a list, unless it is one path with spaces in it.
    if [ -e "$INPUT" ]; then set -- "$INPUT"; else set -- $INPUT; fi
    for path in "$@" "$OUT"; do check_shared "$path"; done
    # The client runs in the image, which has the workers' Python and packages.
    # shellcheck disable=SC2086
    compose --progress quiet run --rm --volume "$(cd -- "$(dirname -- "$JOB")" && pwd -P):/job:ro" \
        --workdir "$(pwd -P)" client run "/job/$(basename -- "$JOB")" "$@" --output "$OUT" ${FLAGS:-}
}

down() {
    ! was_started || case ${PURGE:-0} in
    1) compose --profile '*' down --remove-orphans --volumes ;;
    *) compose --profile '*' down --remove-orphans ;;
    esac
}

case ${1:-} in
up | run | down) "$1" ;;
*) fail "usage: fleet.sh up|run|down" ;;
esac
