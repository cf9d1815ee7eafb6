# The test scripts source this. It makes .venv, and defines `install_in ENVIRONMENT ARGUMENTS...`:
# pip's install, done by uv in a fraction of the time.
[ -x .venv/bin/pip ] || python3 -m venv .venv
[ -x .venv/bin/uv ] || .venv/bin/pip install --quiet uv

# uv reads none of pip's settings, so it is told where pip would look.
pip_settings=$(.venv/bin/pip config list)
pip_setting() {
  for section in global install :env:; do
    sed -n "s/^$section\.$1='\(.*\)'$/\1/p" <<<"$pip_settings"
  done | sed '$!d; s/\\n/ /g'
}
sources=(--index-strategy unsafe-best-match)  # as pip does: the best version on any index
for name in index-url extra-index-url find-links constraint cert trusted-host; do
  for value in $(pip_setting "$name"); do sources+=("--$name" "$value"); done
done
case $(pip_setting no-index) in 1 | [Tt]rue | yes | on) sources+=(--no-index) ;; esac

install_in() {
  local python=$1/bin/python
  shift
  # pip takes over where uv lacks another of its settings, such as a proxy.
  .venv/bin/uv pip install --quiet --python "$python" "${sources[@]}" "$@" ||
    .venv/bin/pip --python "$python" install --quiet "$@"
}
