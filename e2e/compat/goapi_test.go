//go:build compat

package compat

import (
	"fmt"
	"go/types"
	"strings"
	"testing"
)

// This is no job for apidiff, which neither looks into an internal type behind an alias,
// nor lets one move to another package.
func TestExportedGoNames(t *testing.T) {
	keeps(t, "router.Membership.Endpoints is []string", func(t *testing.T, tr tree) facts {
		api := goAPI{names: map[*types.TypeName]string{}}
		var exported []types.Object
		for _, p := range tr.packages(t) {
			for _, name := range p.Scope().Names() {
				if object := p.Scope().Lookup(name); object.Exported() && !isInternal(p) {
					exported = append(exported, object)
				}
			}
		}
		for _, object := range exported {
			api.adopt(object)
		}
		for _, object := range exported {
			api.list(object)
		}
		return api.facts
	})
}

// goAPI lists what programs can reach from the packages that they may import.
type goAPI struct {
	facts
	// names has, for each internal type, the public name or the field by which it is reached.
	names map[*types.TypeName]string
}

func publicName(object types.Object) string {
	if object.Pkg() == nil {
		return object.Name()
	}
	return strings.TrimPrefix(object.Pkg().Path(), module) + "." + object.Name()
}

// adopt names an internal type after the first alias for it.
func (api *goAPI) adopt(object types.Object) {
	named, isNamed := types.Unalias(object.Type()).(*types.Named)
	if _, isType := object.(*types.TypeName); isType && isNamed && isInternal(named.Obj().Pkg()) && api.names[named.Obj()] == "" {
		api.names[named.Obj()] = publicName(object)
	}
}

func (api *goAPI) list(object types.Object) {
	name := publicName(object)
	api.add("%s is %s", name, api.spell(object.Type(), name))
	switch object := object.(type) {
	case *types.Const:
		api.add("%s = %s", name, object.Val())
	case *types.TypeName:
		api.listMembers(name, types.Unalias(object.Type()))
	}
}

func (api *goAPI) listMembers(name string, typ types.Type) {
	if types.Comparable(typ) {
		api.add("%s can be compared", name)
	}
	switch underlying := typ.Underlying().(type) {
	case *types.Struct:
		for field := range underlying.Fields() {
			if path := name + "." + field.Name(); field.Exported() {
				api.add("%s is %s", path, api.spell(field.Type(), path))
			}
		}
	case *types.Interface:
		// A new method breaks implementations. gRPC's interfaces must grow with their services.
		if !strings.HasPrefix(name, "proto/") {
			api.add("%s asks for %d methods", name, underlying.NumMethods())
		}
	default:
		api.add("%s is made of %s", name, api.spell(underlying, name))
	}
	for receiver, typ := range map[string]types.Type{name: typ, "(*" + name + ")": types.NewPointer(typ)} {
		for method := range types.NewMethodSet(typ).Methods() {
			if path := name + "." + method.Obj().Name(); method.Obj().Exported() {
				api.add("%s.%s is %s", receiver, method.Obj().Name(), api.spell(method.Type(), path))
			}
		}
	}
}

// spell writes a type without the names of parameters or of internal packages, which may change.
// An internal type that has no name yet gets that of the place where it is found.
func (api *goAPI) spell(typ types.Type, place string) string {
	switch typ := types.Unalias(typ).(type) {
	case *types.Pointer:
		return "*" + api.spell(typ.Elem(), place)
	case *types.Slice:
		return "[]" + api.spell(typ.Elem(), place)
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", api.spell(typ.Key(), place), api.spell(typ.Elem(), place))
	case *types.Signature:
		params := api.spellAll(typ.Params(), place)
		if typ.Variadic() {
			params += "..."
		}
		return fmt.Sprintf("func(%s) (%s)", params, api.spellAll(typ.Results(), place))
	case *types.Named:
		if !isInternal(typ.Obj().Pkg()) {
			break
		}
		if api.names[typ.Obj()] == "" {
			api.names[typ.Obj()] = place
			api.listMembers(place, typ)
		}
		return api.names[typ.Obj()]
	}
	return strings.ReplaceAll(types.Unalias(typ).String(), module, "")
}

func (api *goAPI) spellAll(tuple *types.Tuple, place string) string {
	var spelt []string
	for variable := range tuple.Variables() {
		spelt = append(spelt, api.spell(variable.Type(), place))
	}
	return strings.Join(spelt, ", ")
}
