package record

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// asideCopy is kept on the Node, where the right to patch a Machine does not reach.
type asideCopy struct {
	Machine string `json:"machine"`
	SetAside
}

// CopyAside notes on a Node that its Machine was set aside.
func CopyAside(node *metav1.ObjectMeta, machine string, aside SetAside) {
	// It holds only strings and booleans, so marshalling cannot fail.
	text, _ := json.Marshal(asideCopy{machine, aside})
	metav1.SetMetaDataAnnotation(node, interlockv1.SetAsideAnnotation, string(text))
}

// CopiedAside returns what CopyAside noted for that Machine, or nil.
func CopiedAside(node metav1.Object, machine string) *SetAside {
	var found asideCopy
	if err := json.Unmarshal([]byte(node.GetAnnotations()[interlockv1.SetAsideAnnotation]), &found); err != nil || found.Machine != machine {
		return nil
	}
	return &found.SetAside
}
