# The last release. The checkout must have this commit.
RELEASED_COMMIT := 173805a

.PHONY: test-upgrade
test-upgrade: build tools ## Let the released manager start a rollout, and this one finish it
	@RELEASED_COMMIT=$(RELEASED_COMMIT) $(INSTALL_TOOLS) released-manager
	go test -count=1 -tags upgrade -run '^TestUpgrade' $(TEST_FLAGS) ./test/e2e
