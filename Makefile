TINY   := build/guests/tiny.qcow2
DEBIAN := build/guests/debian.qcow2
NODE   := build/guests/node.qcow2

NODE_PROGRAMS    := kubelet kubeadm kubectl
CLUSTER_PROGRAMS := kubeadm kubectl etcd kube-apiserver kube-controller-manager kube-scheduler

MAKEFLAGS += --no-builtin-rules

# Tests run programs that live here, and Debian leaves it off a user's PATH.
export PATH := $(PATH):/usr/sbin:/sbin

.PHONY: build dist run test test-full test-kubernetes bench campaign lint generate guests guest-debian guest-node clean
# Two apt-get runs at once would fail on each other's locks.
.NOTPARALLEL:

build:
	CGO_ENABLED=0 go build -trimpath -o build/bin/ ./cmd/...

ARCHITECTURES ?= amd64 arm64

dist:
	rm -rf dist
	scripts/dist dist $(ARCHITECTURES)

run: guests build
	@scripts/packages qemu
ifeq ($(shell id -u),0)
	build/bin/drover demo
else
	@echo "drover-agent needs root, so this runs the Proxmox simulator with a real guest. As root, make run uses the agent."
	build/bin/drover demo --sim --guests qemu
endif

# -count=1, because the test cache does not see changes to the programs that tests build and run.
test: guests
	@scripts/packages qemu test
	@scripts/tools promtool
	go test -race -count=1 ./...

test-full: guests guest-debian test-kubernetes
	@scripts/packages qemu test test-full
	@scripts/tools promtool helm actionlint
	DROVER_TEST_FULL=1 go test -race -count=1 -timeout 60m ./...

test-kubernetes: guest-node
	@scripts/packages qemu test
	@scripts/tools helm
	DROVER_TEST_KUBERNETES=1 scripts/with-kubernetes '$(CLUSTER_PROGRAMS)' go test -v -count=1 -timeout 60m -run InKubernetes ./test/shipping
	DROVER_TEST_KUBERNETES=1 scripts/with-kubernetes '$(CLUSTER_PROGRAMS)' go test -v -count=1 -timeout 60m ./test/kubernetes

BENCH ?= .
CHURN ?= 20s

bench: guests guest-debian
	@scripts/packages qemu bench
	go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 0 $(BENCHFLAGS) ./test/bench -churn $(CHURN)

SEED  ?= 1
SEEDS ?= 1000
AGENT_SEEDS ?= 100

campaign:
	GOGC=800 nice go test -v -count=1 -timeout 0 ./test/campaign/provider -seed $(SEED) -seeds $(SEEDS)
	go test -v -count=1 -timeout 0 ./test/campaign/agent -seed $(SEED) -seeds $(AGENT_SEEDS)

lint:
	go build ./...
	go vet ./...
	scripts/golangci-lint run ./...
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/drover

generate:
	@scripts/packages generate
	protoc \
		--plugin=protoc-gen-go="$$(go tool -n protoc-gen-go)" --go_out=paths=source_relative:. \
		--plugin=protoc-gen-go-grpc="$$(go tool -n protoc-gen-go-grpc)" --go-grpc_out=paths=source_relative:. \
		api/*/*.proto

guests: $(TINY)

guest-debian: $(DEBIAN)

guest-node: $(NODE)

$(TINY): test/guests/disk.sh $(shell find test/guests/tiny*)
	@scripts/packages tiny-guest
	@mkdir -p $(@D)
	test/guests/tiny.sh $@

# The underscore hides the tree from ./... while it exists.
$(DEBIAN): test/guests/disk.sh test/guests/debian-tree.sh test/guests/debian-image.sh
	@scripts/packages debian-guest
	@mkdir -p $(@D)
	rm -rf --one-file-system $(@D)/_debian-tree
	test/guests/debian-tree.sh $(@D)/_debian-tree
	test/guests/debian-image.sh $(@D)/_debian-tree $@
	rm -rf --one-file-system $(@D)/_debian-tree

$(NODE): test/guests/disk.sh test/guests/debian-tree.sh test/guests/debian-image.sh $(shell find test/guests/node*)
	@scripts/packages debian-guest
	@mkdir -p $(@D)
	rm -rf --one-file-system $(@D)/_node-tree
	scripts/with-kubernetes '$(NODE_PROGRAMS)' test/guests/node-tree.sh $(@D)/_node-tree
	test/guests/debian-image.sh $(@D)/_node-tree $@ 16G
	rm -rf --one-file-system $(@D)/_node-tree

clean:
	rm -rf build dist
