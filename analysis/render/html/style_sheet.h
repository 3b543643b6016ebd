#pragma once

namespace fabscope::html {

/// The series' colours are Okabe and Ito's, which the colour-blind can tell apart, and a grey.
inline constexpr const char* style_sheet = R"css(
:root{--ink:#1b2430;--soft:#586474;--rule:#dde2e8;--wash:#f5f7fa;--brand:#14365c}
*{box-sizing:border-box;print-color-adjust:exact;-webkit-print-color-adjust:exact}
body{margin:0;color:var(--ink);background:#fff;overflow-wrap:break-word;
font:14px/1.5 system-ui,"Segoe UI",Helvetica,Arial,sans-serif}
header{background:var(--brand);color:#fff}
header>div,main,footer{max-width:1040px;margin:0 auto;padding:0 28px}
header>div{padding-top:22px}
h1{margin:0;font-size:24px;font-weight:600}
header p{margin:2px 0 0;color:#c6d5e6}
nav{display:flex;flex-wrap:wrap;gap:2px 18px;padding:14px 0 12px;font-size:13px}
nav a{color:#fff;text-decoration:none}
nav a:hover{text-decoration:underline}
h2{margin:36px 0 14px;padding-bottom:6px;border-bottom:2px solid var(--brand);font-size:19px;
color:var(--brand)}
h3{margin:26px 0 10px;font-size:16px;color:var(--brand)}
h4{margin:22px 0 8px;font-size:15px}
h4 small{margin-left:10px;font-size:12px;font-weight:400;color:var(--soft)}
p,ul{margin:8px 0}
li{margin:3px 0}
footer{margin-top:40px;padding-bottom:28px}
footer,.note,figcaption.note{color:var(--soft);font-size:12.5px;font-weight:400}
.verdict{margin-top:24px;padding:14px 20px;border-left:6px solid var(--tone);border-radius:4px;
background:var(--tint)}
.verdict h2{margin:0;padding:0;border:0;font-size:21px;color:var(--tone)}
.passed{--tone:#17693a;--tint:#ebf6ee}
.neutral{--tone:#3d4b5c;--tint:#eff2f6}
.findings{--tone:#9a5200;--tint:#fdf4e5}
.failed{--tone:#b01e1e;--tint:#fcecec}
.conditions{display:flex;flex-wrap:wrap;gap:6px;margin:10px 0 2px;padding:0;list-style:none}
.conditions li{margin:0;padding:1px 10px;border:1px solid var(--rule);border-radius:12px;
background:#fff;font-size:12px}
.figures{display:grid;grid-template-columns:repeat(auto-fit,minmax(200px,1fr));gap:12px;
margin-top:14px}
.figures div{padding:10px 14px;border:1px solid var(--rule);border-radius:4px}
.figures b{display:block;font-size:23px;font-weight:600}
.figures span{display:block}
.finding{margin:12px 0;padding:12px 18px;border:1px solid var(--rule);border-left:4px solid #d98a1f;
border-radius:4px}
.finding h4{margin:0 0 4px}
.finding dl{margin:0;grid-template-columns:110px 1fr}
.finding dt,.finding dd{padding:2px 0;border:0}
dl{display:grid;grid-template-columns:minmax(120px,250px) 1fr;margin:10px 0}
dt,dd{min-width:0;margin:0;padding:5px 12px 5px 0;border-bottom:1px solid var(--rule)}
dt{color:var(--soft)}
.unknown{color:var(--soft);font-style:italic}
figure{margin:18px 0}
figcaption,summary{margin:4px 0;font-weight:600}
summary{cursor:pointer}
details{margin:10px 0}
.scroll{overflow-x:auto}
table{width:100%;border-collapse:collapse;font-size:12.5px;font-variant-numeric:tabular-nums}
th,td{padding:4px 7px;text-align:right}
td{border-bottom:1px solid var(--rule);white-space:nowrap}
th{background:var(--wash);font-weight:600;vertical-align:bottom}
thead tr:last-child th{border-bottom:1px solid #aab4c0}
th[colspan]:not(:empty){border-bottom:1px solid var(--rule);text-align:center;color:var(--soft)}
.l{text-align:left;white-space:normal}
pre{overflow-x:auto;padding:12px;background:var(--wash);font-size:12px;white-space:pre-wrap}
.diagram{max-width:560px;margin:16px auto;text-align:center}
.layer{padding:8px;border:1px solid var(--brand);border-radius:4px;background:var(--wash)}
.layer.unknown{border:1px dashed var(--soft);background:none}
.layer i{display:inline-block;width:26px;height:12px;margin:0 3px;border-radius:2px;
background:var(--brand)}
.links{width:50%;margin-left:50%;padding:12px 0 12px 10px;border-left:2px solid var(--brand);
text-align:left}
svg{display:block;width:100%;height:auto;font-size:12px}
svg g{fill:currentColor}
svg text{fill:var(--soft)}
svg .title,svg .value{fill:var(--ink)}
.middle{text-anchor:middle}
.end{text-anchor:end}
.grid{stroke:#e8ecf0}
.axis{stroke:#8894a2}
.line{fill:none;stroke:currentColor;stroke-width:1.8;stroke-linejoin:round}
.node{fill:var(--wash);stroke:var(--brand)}
.cable{stroke:#b9c2cc}
.cable.faulty{stroke:#b01e1e;stroke-width:4}
.cable.suspect{stroke:#d98a1f;stroke-width:3;stroke-dasharray:6 4}
.blank{fill:var(--wash)}
.cells{shape-rendering:crispEdges}
path.limit{stroke:#b01e1e;stroke-width:1.4;stroke-dasharray:6 4}
.legend{display:flex;flex-wrap:wrap;justify-content:center;gap:0 18px;margin:0;padding:0;
font-size:12.5px;list-style:none}
.legend i{display:inline-block;width:11px;height:11px;margin:0 6px -1px 0;background:currentColor}
.legend i.limit{width:20px;height:5px;border-top:2px dashed #b01e1e;background:none}
.c0{color:#0072b2}.c1{color:#e69f00}.c2{color:#009e73}.c3{color:#d55e00}
.c4{color:#cc79a7}.c5{color:#56b4e9}.c6{color:#c9bd22}.c7{color:#6b6b6b}
.muted{color:#b9c2cc}.dark{color:#1b2430}
@media print{nav{display:none}header>div{padding-bottom:18px}table{font-size:9px}
figure,.finding{break-inside:avoid}h2,h3,h4{break-after:avoid}}
)css";

}  // namespace fabscope::html
