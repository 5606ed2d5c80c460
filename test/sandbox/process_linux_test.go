package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	. "github.com/onsi/gomega"
)

func TestFreezeReturnsOnceTheProcessHasStopped(t *testing.T) {
	g := NewWithT(t)
	sleep, err := exec.LookPath("sleep")
	g.Expect(err).NotTo(HaveOccurred())
	p := (&Sandbox{Dir: t.TempDir()}).newProcess("sleep", sleep, "600")
	g.Expect(p.Start(t.Context())).To(Succeed())
	defer p.Kill()
	for range 1000 {
		g.Expect(p.Freeze()).To(Succeed())
		g.Expect(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))).To(ContainSubstring("T (stopped)"))
		g.Expect(p.Thaw()).To(Succeed())
	}
}
