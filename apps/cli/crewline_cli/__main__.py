from crewline_cli.main import main

main()
