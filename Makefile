BIN ?= bin
PREFIX ?= /usr/local
BUILD_FLAGS ?= -trimpath -ldflags=-w
# A command starts 0.7 ms sooner without cgo.
BUILD_CGO ?= 0
# The race detector needs a C compiler.
RACE := $(if $(shell command -v "$$(go env CC)"),-race)

# cmd/qsub holds every user command, and acts by the name it is called by.
LINKS := qstat qdel qhold qrls qalter qsig qrerun qmove qorder qselect qrun qmsg \
	qpeek qfetch pbs_files \
	qstart qstop qenable qdisable qterm qmgr pbsnodes pbsfs tracejob \
	pbs_rsub pbs_rstat pbs_ralter pbs_rdel \
	qshell pbsdsh pbs_tmrsh pbs_rsh pbs_attach pbs_release_nodes pbs_agent

.PHONY: build install run test test-faults test-faults-cluster test-faults-federation bench-federation test-clients test-logs fuzz lint bench bench-mapping bench-workflows clean

build:
	mkdir -p $(BIN)
	CGO_ENABLED=$(BUILD_CGO) go build $(BUILD_FLAGS) -o $(BIN)/ ./cmd/...
	for name in $(LINKS); do ln -sf qsub $(BIN)/$$name; done

# install replaces a file rather than writing into it, so running daemons go on.
install: build
	umask 022 && mkdir -p "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 $(addprefix $(BIN)/,pbsserver pbssched pbsmom qsub) "$(DESTDIR)$(PREFIX)/bin"
	for name in $(LINKS); do ln -sf qsub "$(DESTDIR)$(PREFIX)/bin/$$name" || exit; done

run: build
	@sh scripts/run-example.sh $(BIN)

# The tests of pkg/e2e mostly wait for daemons, so more run at once than there
# are cores. They build the programs themselves, which go's test cache cannot see.
test:
	CGO_ENABLED=$(if $(RACE),1,0) go test $(RACE) -count=1 -parallel 6 -timeout 13m ./...

# A cluster and a federation in namespaces of their own under random faults, and with planted bugs.
# It needs root, iproute2, nftables and /dev/net/tun. Without a SEED, one is drawn and printed.
FAULTS ?= 200
HANDOVER_FAULTS ?= 126
FAULT_TESTS := env PEERBATCH_FAULTS=$(FAULTS) PEERBATCH_HANDOVER_FAULTS=$(HANDOVER_FAULTS) PEERBATCH_SEED=$(SEED) \
	go test ./pkg/faults -count=1 -v -timeout $$((900 + 3 * $(FAULTS) + 10 * $(HANDOVER_FAULTS)))s -run
test-faults: test-faults-cluster test-faults-federation
test-faults-cluster:
	$(FAULT_TESTS) '^(TestFaultsInNamespaces|TestPlantedBugsAreCaught)$$'
test-faults-federation:
	$(FAULT_TESTS) '^(TestAnArraySpreadsOverThreeSites|TestFaultsInAFederation|TestAPlantedBugInTheHandOverIsCaught)$$'

# An array on three sites in namespaces, one of them 100 ms away, beside the ideal time.
SUBJOB_SECONDS ?= 2
bench-federation:
	PEERBATCH_SUBJOB_SECONDS=$(SUBJOB_SECONDS) PEERBATCH_ROUNDS=10 $(FAULT_TESTS) '^TestAnArraySpreadsOverThreeSites$$'

# Real third-party clients, which are installed into PEERBATCH_CLIENTS first.
test-clients: export override PEERBATCH_CLIENTS := $(abspath $(or $(PEERBATCH_CLIENTS),.cache/clients))
test-clients:
	sh scripts/install-clients.sh "$$PEERBATCH_CLIENTS"
	go test -tags clients -count=1 -v -run '^TestRealClient' ./pkg/e2e

# The policies on three logs of the Parallel Workloads Archive, which docs/simulator.md names.
test-logs: export override PEERBATCH_WORKLOADS := $(abspath $(or $(PEERBATCH_WORKLOADS),../shared/workloads))
test-logs:
	PEERBATCH_ALL_LOGS=1 go test -count=1 -v -timeout 30m -run '^TestArchive' ./pkg/sim

# Every fuzz target in turn, since go runs one at a time. The bound is a number of
# inputs: with a duration, go may report its own deadline as a failure.
FUZZTIME ?= 50000x
fuzz:
	@grep -rHo --include='*_test.go' '^func Fuzz[[:alnum:]_]*' pkg | while IFS=': ' read -r file _ name; do \
		echo "$$name in $${file%/*}"; \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x -parallel 1 "./$${file%/*}" || exit; \
	done

# The linter's cache is keyed by content but holds paths, so one that is shared
# between checkouts reports files of the others.
lint:
	go vet ./...
	GOLANGCI_LINT_CACHE="$(CURDIR)/.cache/lint" golangci-lint run

bench: build
	go run ./scripts/bench --bin $(BIN) $(BENCH_FLAGS)

# The figures of docs/placement.md. The classic matrices are read from PEERBATCH_WORKLOADS/etc.
bench-mapping:
	go test -run '^$$' -bench . -benchtime 1x -timeout 20m ./pkg/mapping
	go test -run '^$$' -bench 'Placement|Workflow' -benchtime 1x ./pkg/sched

bench-workflows:
	go run ./scripts/workflows

clean:
	rm -rf bin dist
