// Package record is what Interlock remembers, in one annotation each on Clusters, Machines and Nodes. Annotations
// outlive a restart, and unlike status they outlive clusterctl move.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

const formatVersion = 1

// ownFormat is how a record of this release begins.
var ownFormat = fmt.Sprintf(`{"v":%d,`, formatVersion)

// ErrDamaged means that a record is not as Interlock wrote it.
var ErrDamaged = errors.New("annotation " + interlockv1.StateAnnotation + " is damaged")

// ErrTooNew means that a later release wrote the record, as after a downgrade.
var ErrTooNew = errors.New("annotation " + interlockv1.StateAnnotation + " was written by a later release of Interlock")

// envelope carries a checksum because damage that is still valid JSON could otherwise read as "this step is done".
type envelope struct {
	Version  int             `json:"v"`
	Data     json.RawMessage `json:"data"`
	Checksum uint32          `json:"crc"`
}

// Record is one of the three kinds of record.
type Record interface{ Cluster | Machine | Node }

// Read returns the record on obj. It is the zero record if there is none, or if it cannot be read.
func Read[R Record](obj metav1.Object) (R, error) {
	var record, zero R
	text, found := obj.GetAnnotations()[interlockv1.StateAnnotation]
	if !found {
		return zero, nil
	}
	var sealed envelope
	switch err := json.Unmarshal([]byte(text), &sealed); {
	case sealed.Version > formatVersion:
		return zero, fmt.Errorf("%w, in format %d", ErrTooNew, sealed.Version)
	case err != nil:
		return zero, fmt.Errorf("%w: it is not JSON of the expected form", ErrDamaged)
	case sealed.Version != formatVersion:
		return zero, fmt.Errorf("%w: format %d is unknown to this release", ErrDamaged, sealed.Version)
	case sealed.Checksum != crc32.ChecksumIEEE(sealed.Data):
		return zero, fmt.Errorf("%w: its checksum does not match", ErrDamaged)
	}
	if err := json.Unmarshal(sealed.Data, &record); err != nil {
		return zero, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return record, nil
}

// Write puts the record on obj. An empty record removes the annotation. A later release's record stays as it is.
func Write[R Record](obj metav1.Object, record R) {
	if TooNew(obj) {
		return
	}
	// Records hold only strings, numbers and times, so marshalling cannot fail.
	data, _ := json.Marshal(record)
	annotations := obj.GetAnnotations()
	if string(data) == "{}" {
		delete(annotations, interlockv1.StateAnnotation)
		return
	}
	text, _ := json.Marshal(envelope{Version: formatVersion, Data: data, Checksum: crc32.ChecksumIEEE(data)})
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[interlockv1.StateAnnotation] = string(text)
	obj.SetAnnotations(annotations)
}

// Has reports whether obj carries a record, damaged or not.
func Has(obj metav1.Object) bool {
	_, found := obj.GetAnnotations()[interlockv1.StateAnnotation]
	return found
}

// TooNew reports whether obj carries a later release's record.
func TooNew(obj metav1.Object) bool {
	text := obj.GetAnnotations()[interlockv1.StateAnnotation]
	// This is asked at every step, and nearly every record is one that Write made.
	if text == "" || strings.HasPrefix(text, ownFormat) {
		return false
	}
	_, err := Read[Cluster](obj)
	return errors.Is(err, ErrTooNew)
}
