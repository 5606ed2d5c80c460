.PHONY: test-walkthrough
test-walkthrough: ## Run the commands of the walkthrough and the everyday jobs, and compare what they print
	go test -count=1 -tags checkout -timeout $(E2E_TIMEOUT) -run '^TestWalkthrough' $(TEST_FLAGS) ./test/checkout

.PHONY: test-tilt
test-tilt: tools-sandbox tools-kubectl ## Run the Tiltfile under the real tilt, in a copy of the tree
	@$(INSTALL_TOOLS) tilt
	go test -count=1 -tags checkout -timeout $(E2E_TIMEOUT) -run '^TestTilt' $(TEST_FLAGS) ./test/checkout
