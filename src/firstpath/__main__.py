from firstpath.cli.app import main

main()
