# A flag declared with an explicit bool type must become True when it is given.
# Reported at https://github.com/pallets/click/issues/2897
import click

seen = []
cmd = click.Command(
    "job",
    params=[click.Option(["--loud"], is_flag=True, type=bool, default=False)],
    callback=lambda loud: seen.append(loud),
)
cmd.main(["--loud"], standalone_mode=False)
assert seen == [True], f"flag ignored: {seen}"
