from fairlap.cli import main

main()
