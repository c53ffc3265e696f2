from recontl.cli import main

main()
