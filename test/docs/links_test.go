// Package docs checks the manual's links, its map of the source, and the patch for Flux that it hands out.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

var (
	link          = regexp.MustCompile(`\]\(([^):\s]+)\)`)
	heading       = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnAnchor = regexp.MustCompile(`[^\w -]`)
)

func anchorsOf(page []byte) (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(string(page), -1) {
		anchors = append(anchors, strings.ReplaceAll(strings.ToLower(notInAnAnchor.ReplaceAllString(match[1], "")), " ", "-"))
	}
	return anchors
}

func TestLinksLeadSomewhere(t *testing.T) {
	g, root := NewWithT(t), os.DirFS("../..")
	pages, err := fs.Glob(root, "docs/*/*.md")
	g.Expect(pages, err).NotTo(BeEmpty())
	for _, page := range pages {
		g.Expect(fs.ReadFile(root, "README.md")).To(ContainSubstring("("+page+")"), "the README lists every page")
	}
	for _, page := range append(pages, "README.md", "CONTRIBUTING.md") {
		text, err := fs.ReadFile(root, page)
		g.Expect(err).NotTo(HaveOccurred())
		for _, match := range link.FindAllStringSubmatch(string(text), -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			g.Expect(fs.Stat(root, target)).Error().NotTo(HaveOccurred(), page)
			if anchor != "" {
				g.Expect(fs.ReadFile(root, target)).To(WithTransform(anchorsOf, ContainElement(anchor)), "%s links to %s", page, match[1])
			}
		}
	}
}
