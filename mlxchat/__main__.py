from mlxchat.cli.main import main

main()
