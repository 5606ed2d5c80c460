package validation

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"
	strictjson "sigs.k8s.io/json"
)

// Decode reads an object whose only field is the given spec, and names each field that is unknown or of the wrong
// type. An object that does not decode must never be stored: it would stop the informer for its whole kind.
func Decode[T any](spec any) (*T, field.ErrorList) {
	wrap := func(value any) any { return map[string]any{"spec": value} }
	object, unknown, err := decodeStrictly[T](wrap(spec))
	if err != nil {
		return nil, field.ErrorList{locate[T](spec, wrap, field.NewPath("spec"), err)}
	}
	var errs field.ErrorList
	for _, problem := range unknown {
		path := "spec"
		if fieldErr, ok := errors.AsType[strictjson.FieldError](problem); ok {
			path = fieldErr.FieldPath()
		}
		errs = append(errs, field.Forbidden(field.NewPath(path), "unknown field"))
	}
	return object, errs
}

func decodeStrictly[T any](value any) (object *T, unknown []error, err error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, nil, err
	}
	object = new(T)
	unknown, err = strictjson.UnmarshalStrict(text, object, strictjson.DisallowUnknownFields)
	return object, unknown, err
}

// locate finds the innermost value that fails to decode by itself. The decoder's own errors have no list indexes,
// and for a quantity or a time no path at all.
func locate[T any](value any, wrap func(any) any, path *field.Path, cause error) *field.Error {
	failure := func(candidate any) error {
		_, _, err := decodeStrictly[T](wrap(candidate))
		return err
	}
	switch container := value.(type) {
	case map[string]any:
		if failure(map[string]any{}) != nil {
			break
		}
		for _, key := range slices.Sorted(maps.Keys(container)) {
			if err := failure(map[string]any{key: container[key]}); err != nil {
				return locate[T](container[key], func(v any) any { return wrap(map[string]any{key: v}) }, path.Child(key), err)
			}
		}
	case []any:
		if failure([]any{}) != nil {
			break
		}
		for i, item := range container {
			if err := failure([]any{item}); err != nil {
				return locate[T](item, func(v any) any { return wrap([]any{v}) }, path.Index(i), err)
			}
		}
	}
	detail := cause.Error()
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](cause); ok {
		detail = "must be of type " + mismatch.Type.String() + ", not " + mismatch.Value
	}
	return field.TypeInvalid(path, field.OmitValueType{}, detail)
}
