from simhuman.cli import main

main()
