{
  description = "Shells and wheels for the targets of matrix.yaml";

  outputs = { self }:
    let lib.mkOutputs = import ./nix/outputs.nix;
    in { inherit lib; } // lib.mkOutputs { matrix = ./matrix.yaml; };
}
