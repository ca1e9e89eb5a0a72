# An image's lock, unpacked in the store.
{ name, entry, lock, mirrors }:
let
  inherit (builtins) elem filter;

  # The description leaves out the platform of an x86-64 image.
  platform = entry.platform or {
    system = "x86_64-linux";
    loader = "ld-linux-x86-64.so.2";
    triple = "x86_64-conda-linux-gnu";
    toolkit_target = "x86_64-linux";
    cross = null;
  };

  fetch = import ./fetch.nix { inherit mirrors run; };
  bootstrap = fetch.bootstrap entry.bootstrap.sha256;

  # A derivation takes only the files that it uses, so that an edit to another one unpacks nothing again.
  filesOf = name: path: wanted: builtins.path {
    inherit name path;
    filter = file: type: type != "symlink" && baseNameOf file != "__pycache__" && wanted (baseNameOf file);
  };
  inside = filesOf "kiln-inside" ../python/kernelkiln/guest/builder;

  # Runs the first of `programs` in the bootstrap's Python. The others are what it imports.
  run = { name, programs, settings, attributes ? { } }:
    let
      files = map (program: "${program}.py") (programs ++ [ "step" ]);
      builders = filesOf "kiln-builders" ./builders (file: elem file files);
    in
    derivation ({
      inherit name bootstrap;
      inherit (platform) system;
      loader = "${bootstrap}/lib/${platform.loader}";
      builder = "${bootstrap}/lib/${platform.loader}";
      args = [ "${bootstrap}/bin/python" "-B" "-S" "${builders}/${builtins.head files}" ];
      settings = builtins.toJSON settings;
      passAsFile = [ "settings" ];
      PYTHONHASHSEED = "0";
      PYTHONUTF8 = "1";
      # A cache would hold gigabytes that the downloads hold already.
      preferLocalBuild = true;
    } // attributes);

  isConda = package: package ? channel;
  inToolchain = package: isConda package || package ? toolkit;
  # kiln builds a source's wheel, and the lock has its hash.
  installed = package:
    if inToolchain package || builtins.match ".*\\.whl" package.file != null then package
    else if package ? wheel then package.wheel // { built = true; }
    else throw "${package.name} is built from source, and the lock has no hash for the result. Use `kiln build`.";
  locked = wanted: map (package: { inherit (package) file; path = fetch.package package; })
    (map installed (filter wanted lock.packages));
  common = {
    inherit (entry) python;
    inherit (platform) cross;
    inside = inside (file: elem file [ "bytecode.py" "cross_toolchain.py" ]);
  };

  venv = run {
    name = "${name}-venv";
    programs = [ "wheels" "conda_package" "environment" ];
    settings = common // {
      inherit (lock) recipe;
      wheels = locked (package: !inToolchain package);
      pip = builtins.head (locked (package: isConda package && package.name == "pip"));
    };
  };

  toolchain = { suffix, settings }: run {
    name = "${name}-${suffix}";
    programs = [ "toolchain" "conda_package" "environment" ];
    settings = common // {
      inherit (lock) recipe;
      inherit (platform) triple toolkit_target;
      packages = locked (package: isConda package && !(package ? emulated));
      emulated = locked (package: package ? emulated);
      toolkitWheels = locked (package: package ? toolkit && !package ? pool);
      debianPackages = locked (package: package ? pool);
      links = entry.toolchain_links or { };
      inside = inside (file: elem file [
        "ar_archives.py" "bytecode.py" "cross_toolchain.py" "debian_packages.py" "elf_edits.py" "toolchain_edits.py"
        "toolkit_wheels.py"
      ]);
    } // settings;
  };
in
{
  inherit run inside venv platform;
  inherit (entry) variables vendor;
  inherit (lock) recipe;
  systemLinks = entry.system_links or { };

  # conda's packages hold their own path, so there are two copies: one to mount at /kiln/conda, one to run in place.
  conda = toolchain { suffix = "conda"; settings = { }; };
  inPlace = toolchain { suffix = "env"; settings = { inherit venv; }; };
}
