.PHONY: tools-kubelet
tools-kubelet: tools
	@$(INSTALL_TOOLS) kubelet

# These wait out the real soak and the real back-off, so all run at once.
.PHONY: test-kubelet
test-kubelet: build tools-kubelet ## Run rollouts on Kubernetes' own kubelet, and compare kwok with it (needs Linux)
	go test -count=1 -tags kubelet -parallel 32 -timeout $(E2E_TIMEOUT) -run '^TestKubelet$(if $(filter file,$(origin RUN)),,.*$(RUN))' $(TEST_FLAGS) ./test/e2e
