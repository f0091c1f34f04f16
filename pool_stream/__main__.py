from pool_stream.cli.app import main

main()
