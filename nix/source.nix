# The project's files, less those that `kiln build` leaves out too.
{ matrix, described }:
let
  root = dirOf matrix;
  isLock = path: dirOf path == toString (root + "/images") && builtins.match ".*\\.lock\\.json" path != null;
  isOwn = path: builtins.elem path (map toString [ matrix (root + "/out") (root + "/${described.file}") ]);
in
builtins.path {
  name = "project";
  path = root + "/${described.project.path}";
  filter = path: _: !(isLock path || isOwn path);
}
