BIN ?= bin
BUILD_FLAGS ?= -trimpath -ldflags=-w
# A command starts 0.7 ms sooner without cgo.
BUILD_CGO ?= 0
# The race detector needs a C compiler.
RACE := $(if $(shell command -v "$$(go env CC)"),-race)

# cmd/qsub holds every user command, and acts by the name it is called by.
LINKS := qstat qdel qhold qrls qalter qsig qrerun qmove qorder qselect qrun qmsg \
	qstart qstop qenable qdisable qterm qmgr pbsnodes tracejob

.PHONY: build run test test-clients lint bench clean

build:
	mkdir -p $(BIN)
	CGO_ENABLED=$(BUILD_CGO) go build $(BUILD_FLAGS) -o $(BIN)/ ./cmd/...
	for name in $(LINKS); do ln -sf qsub $(BIN)/$$name; done

run: build
	@sh scripts/run-example.sh $(BIN)

# The tests of pkg/e2e mostly wait for daemons, so more run at once than there
# are cores. They build the programs themselves, which go's test cache cannot see.
test:
	CGO_ENABLED=$(if $(RACE),1,0) go test $(RACE) -count=1 -parallel 6 -timeout 13m ./...

# Real third-party clients, which are installed into PEERBATCH_CLIENTS first.
test-clients: export override PEERBATCH_CLIENTS := $(abspath $(or $(PEERBATCH_CLIENTS),.cache/clients))
test-clients:
	sh scripts/install-clients.sh "$$PEERBATCH_CLIENTS"
	go test -tags clients -count=1 -v -run '^TestRealClient' ./pkg/e2e

lint:
	go vet ./...
	golangci-lint run

bench: build
	go run ./scripts/bench --bin $(BIN) $(BENCH_FLAGS)

clean:
	rm -rf bin dist
