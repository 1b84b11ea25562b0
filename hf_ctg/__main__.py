from hf_ctg.cli import main

main()
