package sandbox

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ApplyYAML is `kubectl apply --server-side -n namespace` with strict validation.
func (a *APIServer) ApplyYAML(ctx context.Context, namespace, manifest string) error {
	objects, err := decodeYAML([]byte(manifest))
	if err != nil {
		return err
	}
	strict := client.WithFieldValidation(a, "Strict")
	for _, object := range objects {
		namespaced, err := a.IsObjectNamespaced(object)
		if err != nil {
			return err
		}
		if namespaced && object.GetNamespace() == "" {
			object.SetNamespace(namespace)
		}
		if err := strict.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("sandbox"), client.ForceOwnership); err != nil {
			return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

// Edit reads an object, lets change modify it, and writes the difference, starting over on a conflict.
func (a *APIServer) Edit(ctx context.Context, object client.Object, change func()) error {
	return a.edit(ctx, object, change, func(patch client.Patch) error { return a.Patch(ctx, object, patch) })
}

// EditStatus is Edit for the status subresource.
func (a *APIServer) EditStatus(ctx context.Context, object client.Object, change func()) error {
	return a.edit(ctx, object, change, func(patch client.Patch) error { return a.Status().Patch(ctx, object, patch) })
}

func (a *APIServer) edit(ctx context.Context, object client.Object, change func(), write func(client.Patch) error) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 50
	return retry.RetryOnConflict(backoff, func() error {
		if err := a.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		before := object.DeepCopyObject().(client.Object)
		change()
		return write(client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
}

func (a *APIServer) createAll(ctx context.Context, objects ...client.Object) error {
	for _, object := range objects {
		if err := a.Create(ctx, object); err != nil {
			return fmt.Errorf("creating %T %s: %w", object, object.GetName(), err)
		}
	}
	return nil
}

// readManifests returns the typed objects in the files that match a pattern.
func readManifests(pattern string) ([]client.Object, error) {
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		return nil, fmt.Errorf("no file matches %s: run `make generate tools`", pattern)
	}
	var objects []client.Object
	for _, path := range paths {
		manifest, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		documents, err := decodeYAML(manifest)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for _, document := range documents {
			object, err := Scheme.New(document.GroupVersionKind())
			if err == nil {
				err = runtime.DefaultUnstructuredConverter.FromUnstructured(document.Object, object)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			objects = append(objects, object.(client.Object))
		}
	}
	return objects, nil
}

func decodeYAML(manifest []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(manifest)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err != nil {
			return nil, err
		}
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal(document, &object.Object); err != nil {
			return nil, err
		}
		if len(object.Object) > 0 {
			objects = append(objects, object)
		}
	}
}
