package main

import (
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/cog/variants"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/heatmap"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

// Grafana's names for units.
const (
	seconds   = "s"
	ratio     = "percentunit"
	count     = "short"
	perSecond = "cps"
	requests  = "reqps"
	bytes     = "bytes"
	bandwidth = "Bps"
)

type panel = cog.Builder[dashboard.Panel]

type row struct {
	title  string
	panels []panel
}

type board struct {
	name, title string
	rows        []row
}

// source is a variable, so that no dashboard is tied to one installation's data source.
func source() common.DataSourceRef {
	return common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}
}

func labelVariable(label, title string) *dashboard.QueryVariableBuilder {
	all := dashboard.VariableOption{
		Text: dashboard.StringOrArrayOfString{String: new("All")}, Value: dashboard.StringOrArrayOfString{String: new("$__all")},
	}
	return dashboard.NewQueryVariableBuilder(label).Label(title).Datasource(source()).
		Query(dashboard.StringOrMap{String: new("label_values(baton_queue_requests, " + label + ")")}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Multi(true).IncludeAll(true).AllValue(".*").Current(all)
}

func (b board) build() (dashboard.Dashboard, error) { //nolint:staticcheck // the v2 schema needs Grafana 12, and many run an older one
	// The classic schema is the one that file provisioning and every Grafana in use accept.
	builder := dashboard.NewDashboardBuilder("Baton / "+b.title). //nolint:staticcheck
									Uid("baton-"+b.name).Tags([]string{"baton"}).Refresh("10s").Time("now-30m", "now").
									Tooltip(dashboard.DashboardCursorSyncCrosshair).
									Link(dashboard.NewDashboardLinkBuilder("Baton").Type(dashboard.DashboardLinkTypeDashboards).Tags([]string{"baton"}).IncludeVars(true).KeepTime(true)).
									WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
									WithVariable(labelVariable("namespace", "Namespace")).
									WithVariable(labelVariable("model", "Model"))
	id := uint32(0)
	for _, r := range b.rows {
		id++
		builder.WithRow(dashboard.NewRowBuilder(r.title).Id(id))
		for _, p := range r.panels {
			id++
			builder.WithPanel(numbered{p, id})
		}
	}
	return builder.Build()
}

// numbered gives a panel the id that links to it use.
type numbered struct {
	panel
	id uint32
}

func (n numbered) Build() (dashboard.Panel, error) {
	built, err := n.panel.Build()
	built.Id = &n.id
	return built, err
}

func target(i int, l line) *prometheus.DataqueryBuilder {
	return prometheus.NewDataqueryBuilder().RefId(string(rune('A' + i))).Expr(l.expr).LegendFormat(l.legend)
}

func number(title, help, unit, expr string) panel {
	return stat.NewPanelBuilder().Title(title).Description(help).Datasource(source()).Span(4).Height(4).Unit(unit).
		ColorMode(common.BigValueColorModeNone).ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})).
		WithTarget(target(0, line{expr, title}))
}

func graph(title, help, unit string, lines ...line) *timeseries.PanelBuilder {
	var targets []cog.Builder[variants.Dataquery]
	for i, l := range lines {
		targets = append(targets, target(i, l).Exemplar(i == len(lines)-1 && strings.HasPrefix(l.expr, "histogram_quantile")))
	}
	return timeseries.NewPanelBuilder().Title(title).Description(help).Datasource(source()).Span(8).Height(8).Unit(unit).Min(0).
		FillOpacity(8).ShowPoints(common.VisibilityModeNever).Targets(targets).
		Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending)).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom))
}

func stacked(title, help, unit string, lines ...line) *timeseries.PanelBuilder {
	return graph(title, help, unit, lines...).FillOpacity(60).Stacking(common.NewStackingConfigBuilder().Mode(common.StackingModeNormal))
}

func distribution(title, help, buckets string) panel {
	return heatmap.NewPanelBuilder().Title(title).Description(help).Datasource(source()).Span(8).Height(8).Calculate(false).
		Color(heatmap.NewHeatmapColorOptionsBuilder().Mode(heatmap.HeatmapColorModeScheme).Scheme("Blues").Steps(64)).
		YAxis(heatmap.NewYAxisConfigBuilder().Unit(seconds).Decimals(1)).FilterValues(heatmap.NewFilterValueRangeBuilder().Le(1e-9)).
		WithTarget(target(0, line{sum("le", buckets), "{{le}}"}).Format(prometheus.PromQueryFormatHeatmap))
}
