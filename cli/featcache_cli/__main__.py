from featcache_cli.main import main

main(prog_name="featcache")
