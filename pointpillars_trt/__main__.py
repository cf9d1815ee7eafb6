from pointpillars_trt.cli.app import main

main()
