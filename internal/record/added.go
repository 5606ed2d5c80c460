package record

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Add puts an annotation on the Machine and records it as Interlock's, unless the Machine has it already.
func (m *Machine) Add(machine metav1.Object, key, value string) {
	annotations := machine.GetAnnotations()
	if _, present := annotations[key]; present {
		return
	}
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = value
	machine.SetAnnotations(annotations)
	if at, recorded := slices.BinarySearch(m.Added, key); !recorded {
		m.Added = slices.Insert(m.Added, at, key)
	}
}

// TakeBack removes an annotation from the Machine if Interlock put it there.
func (m *Machine) TakeBack(machine metav1.Object, key string) {
	if at := slices.Index(m.Added, key); at >= 0 {
		delete(machine.GetAnnotations(), key)
		m.Added = slices.Delete(m.Added, at, at+1)
	}
}
