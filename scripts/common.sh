# shellcheck shell=bash
# What the scripts share. Source it from the repository's root.

# Several ranks, as any user and on any number of cores, with threads free to use them all.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export PRTE_MCA_hwloc_default_binding_policy=none
# They are all on this host, so its other interfaces do not matter.
export OMPI_MCA_btl_tcp_if_include=lo

BUILD_PACKAGES=(build-essential cmake ninja-build pkg-config openmpi-bin libopenmpi-dev libyaml-dev
    libjansson-dev libxxhash-dev zlib1g-dev libzstd-dev)
TEST_PACKAGES=("${BUILD_PACKAGES[@]}" libcmocka-dev clang iproute2)
LINT_PACKAGES=(clang-tidy shellcheck git)
PYTHON_PACKAGES=(python3 python3-venv ca-certificates)

step() { printf '\n== %s (%ds)\n' "$*" "$SECONDS" >&2; }

# install_packages PACKAGE...: those that are missing. Without apt, it only names them.
install_packages() {
    local package missing=() as_root=()
    if ! command -v apt-get >/dev/null; then
        echo "No apt-get here; assuming the equivalents of: $*" >&2
        return
    fi
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    step "Installing ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo)
    # One unreachable source need not matter; if it does, the install says so.
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_build_packages() { install_packages "${BUILD_PACKAGES[@]}"; }

install_test_packages() {
    install_packages "${TEST_PACKAGES[@]}"
    # The sanitizers' runtime is a package of its own on newer systems only.
    local runtime
    runtime=libclang-rt-$(clang -dumpversion | cut -d . -f 1)-dev
    if apt-cache show "$runtime" &>/dev/null; then install_packages "$runtime"; fi
}

# python_environment DIR REQUIREMENTS...: makes sure that DIR has those files' packages.
python_environment() {
    local folder=$1 file
    shift
    install_packages "${PYTHON_PACKAGES[@]}"
    [[ -x $folder/bin/pip ]] || python3 -m venv "$folder"
    for file; do
        "$folder/bin/pip" install --quiet --disable-pip-version-check --requirement "$file" || return
    done
}

# Puts Apache Arrow, which reads Parquet, into build/venv, and prints the CMake option that names it.
arrow_option() {
    python_environment build/venv cmake/requirements.txt >&2 &&
        build/venv/bin/python -c \
            'import sysconfig; print("-DIDM_PYARROW=%s/pyarrow" % sysconfig.get_path("platlib"))'
}

# install_torchrec DIR FBGEMM: adds TorchRec to that environment, and PyTorch if it has none.
install_torchrec() {
    local pip=("$1/bin/python" -m pip install --quiet --disable-pip-version-check)
    "${pip[@]}" --requirement tests/requirements-torch.txt "$2==1.9.*"
    # TorchRec asks for the FBGEMM that needs CUDA, which would replace the one for CPUs.
    "${pip[@]}" --no-deps 'torchrec==1.9.*'
}

# Makes sure that build/torch/bin/python has PyTorch, TorchRec and the tests' packages. PyTorch's
# wheel on PyPI brings several GB of CUDA libraries, so conda-forge's CPU build comes first.
# Several scripts may call this at once.
torch_environment() (
    folder=$PWD/build/torch
    recipe=$(cat tests/requirements-{torch,python}.txt)
    mkdir -p build
    exec 9>"$folder.lock"
    flock 9
    [[ ! -e $folder/recipe || $(<"$folder/recipe") != "$recipe" ]] || return 0
    step "Installing PyTorch in $folder"
    rm -rf "$folder"
    if command -v micromamba >/dev/null; then
        cache=$(mktemp -d)
        trap 'rm -rf "$cache"' EXIT
        MAMBA_ROOT_PREFIX=$cache micromamba create --yes --quiet --prefix "$folder" \
            --override-channels --channel conda-forge 'pytorch=2.14.*=cpu_*' pip
    else
        python3 -m venv "$folder"
    fi
    install_torchrec "$folder" fbgemm-gpu-cpu
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check \
        --requirement tests/requirements-python.txt
    echo "$recipe" >"$folder/recipe"
)

install_lint_tools() {
    install_test_packages
    install_packages "${LINT_PACKAGES[@]}"
    python_environment build/venv tests/requirements.txt .ci/requirements.txt
}

# build DIR [CMAKE_OPTION...] [-- TARGET...]
build() {
    local folder=$1 options=()
    shift
    while (($# > 0)) && [[ $1 != -- ]]; do
        options+=("$1")
        shift
    done
    # A folder that exists keeps its generator.
    if command -v ninja >/dev/null; then local -x CMAKE_GENERATOR=Ninja; fi
    cmake -S . -B "$folder" --log-level=WARNING "${options[@]}"
    cmake --build "$folder" --parallel "$(nproc)" ${1:+--target} "${@:2}" |
        sed -E '/^\[ *[0-9]+(%|\/[0-9]+)\] /d'
}
