from kernelkiln.cli import main

main()
