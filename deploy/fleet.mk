# A fleet on Docker Compose: see docs/deploying.md. The script reads make's variables from its
# environment, so no value is pasted into a command.
.PHONY: fleet fleet-run fleet-down test-fleet

# WORKERS=4 DATA=folder CPUS=1 MEMORY=2g PORT=7420 S3=1; each is remembered in deploy/.env.
FLEET_SETTINGS := WORKERS DATA CPUS MEMORY PORT S3
# Only from the command line: a shell often has a PORT or DATA that means something else.
fleet: export FLEET_GIVEN := $(foreach name,$(FLEET_SETTINGS),$(if $(findstring command,$(origin $(name))),$(name)))
fleet:
	@sh deploy/fleet.sh up

# JOB=job.py INPUT="data/a data/b" OUT=data/out FLAGS="--reducers 8"
fleet-run:
	@sh deploy/fleet.sh run

# The journal and the bucket are kept, unless PURGE=1.
fleet-down:
	@sh deploy/fleet.sh down

# ENGINE=own starts an engine of its own without looking for yours.
test-fleet: .venv/installed-dev
	$(BIN)/python -m tests.deploy $(if $(filter own,$(ENGINE)),--own-engine)
