package hold

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

// heldReasonsOfTheAPI reads the constants in the blocks whose comment starts "Reasons of HeldCondition".
func heldReasonsOfTheAPI(g Gomega) (reasons []string) {
	file, err := parser.ParseFile(token.NewFileSet(), "../../../api/v1alpha1/conditions.go", nil, parser.ParseComments)
	g.Expect(err).NotTo(HaveOccurred())
	for _, declaration := range file.Decls {
		if block, ok := declaration.(*ast.GenDecl); ok && strings.HasPrefix(block.Doc.Text(), "Reasons of HeldCondition") {
			for _, spec := range block.Specs {
				reasons = append(reasons, strings.Trim(spec.(*ast.ValueSpec).Values[0].(*ast.BasicLit).Value, `"`))
			}
		}
	}
	g.Expect(reasons).NotTo(BeEmpty())
	return reasons
}

func TestEveryReasonOfTheAPIIsInTheTableOnce(t *testing.T) {
	g := NewWithT(t)
	rows := map[string]int{}
	for _, r := range Reasons {
		rows[r.Name]++
		g.Expect(r.WaitsFor).NotTo(BeEmpty(), r.Name)
	}
	g.Expect(rows).To(HaveEach(1))
	for _, reason := range heldReasonsOfTheAPI(g) {
		g.Expect(rows).To(HaveKey(reason))
	}
}

func TestAHoldThatNeedsAPersonWarnsAndHasARemedy(t *testing.T) {
	for _, r := range Reasons {
		if r.NeedsPerson() {
			NewWithT(t).Expect(r).To(And(HaveField("Event", Warning), HaveField("Remedies", Not(BeEmpty()))), r.Name)
		}
	}
}

func TestAReasonOfALaterReleaseIsAnOrdinaryHold(t *testing.T) {
	NewWithT(t).Expect(Of("Unheard")).To(And(HaveField("Holds()", true), HaveField("NeedsPerson()", false)))
}
