from hscdet.cli import main

main()
