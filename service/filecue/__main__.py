from filecue.cli.main import main

main(prog_name="filecue")
