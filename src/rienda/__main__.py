from rienda.cli import main

main()
