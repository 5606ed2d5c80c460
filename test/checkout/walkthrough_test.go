//go:build checkout

package checkout

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	shell "github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/test/sandbox"
)

var (
	codeBlock = regexp.MustCompile("(?s)```(sh|console)\n(.*?)```")
	prompt    = regexp.MustCompile(`(?m)^\$ `)
	// varying is what differs from run to run: generated names, times, and the branches of a tree that is sorted by name.
	varying = regexp.MustCompile(`(-[b-df-hj-np-tv-z2-9]{5,10})+\b|\d{4}-[\d-]+[T ]\d\d:[\d:]+Z?|\b\d+[hms](\d+[ms])?\b|[│├└─]`)
)

func steady(line string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllString(line, " ")), " ")
}

// show matches output that has each of these lines, in any order. An ellipsis stands for any text.
func show(lines string) OmegaMatcher {
	var matchers []OmegaMatcher
	for line := range strings.Lines(lines) {
		matchers = append(matchers, MatchRegexp("(?m)^"+regexp.MustCompile(` ?… ?`).ReplaceAllString(regexp.QuoteMeta(steady(line)), ".*")+"$"))
	}
	return WithTransform(func(output string) (text string) {
		for line := range strings.Lines(output) {
			text += steady(line) + "\n"
		}
		return text
	}, And(matchers...))
}

func TestWalkthrough(t *testing.T) { follow(t, "docs/start/walkthrough.md") }

func TestWalkthroughOfEverydayJobs(t *testing.T) { follow(t, "docs/tasks/everyday.md") }

// follow does what a page says. Its first block starts the sandbox, and its other sh blocks set the shell up. Each command
// of a console block is run until it prints what the page shows, as a reader would after a few seconds.
func follow(t *testing.T, path string) {
	s := newTerminal(t)
	page, err := os.ReadFile(sandbox.RepoPath(path))
	s.Expect(err).NotTo(HaveOccurred())
	blocks := codeBlock.FindAllStringSubmatch(string(page), -1)
	s.Expect(len(blocks)).To(BeNumerically(">", 2))
	s.Expect(os.Symlink(sandbox.RepoPath("examples"), filepath.Join(s.dir, "examples"))).To(Succeed())
	s.env = append(s.env, "SANDBOX_DIR="+filepath.Join(s.dir, ".sandbox"))
	s.Eventually(s.keepRunning(shell.Command("cd", sandbox.RepoPath())+" && exec "+blocks[0][2]), firstBuild).Should(ContainSubstring("The sandbox is yours"))

	setup := ""
	for _, block := range blocks[1:] {
		if block[1] == "sh" {
			setup += block[2]
			continue
		}
		for _, step := range prompt.Split(block[2], -1)[1:] {
			command, shown, _ := strings.Cut(step, "\n")
			var printed string
			s.Eventually(func() (string, error) {
				printed, err = s.run(setup + command)
				return printed, err
			}).Should(show(shown), command)
			t.Logf("$ %s\n%s", command, printed)
		}
	}
}
