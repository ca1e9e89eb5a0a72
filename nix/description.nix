# Nix cannot read YAML, so `kiln nix` writes the matrix as JSON. This reads it, and refuses a stale one.
matrix:
let
  inherit (builtins) attrNames concatStringsSep filter pathExists;

  root = dirOf matrix;
  suffixed = builtins.match "(.+)\\.[^.]+" (baseNameOf matrix);
  name = "nix/${if suffixed == null then baseNameOf matrix else builtins.head suffixed}.json";
  file = root + "/${name}";
  described = builtins.fromJSON (builtins.readFile file);

  hashOf = path: if pathExists path then builtins.hashFile "sha256" path else null;
  changed = filter (source: hashOf (root + "/${source}") != described.sources.${source}) (attrNames described.sources);
in
if !pathExists file then
  throw "${name} is missing. Run `kiln nix`, then `git add ${name}`: a flake sees only what git tracks."
else if described.version or null != 1 then
  throw "${name} comes from another version of kiln. Run `kiln nix` with the version that this flake belongs to."
else if changed != [ ] then
  throw "${name} is stale: ${concatStringsSep ", " changed} changed, or git does not track it. Run `kiln nix`."
else
  described // { file = name; }
