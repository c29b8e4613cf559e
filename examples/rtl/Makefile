# The worked examples of docs/rtl.md.
#
# The quantizer. Add FAULT=13 to a simulation, and lane 13 rounds ties away from zero.
#   make icarus      the file-driven testbench on Icarus, then `refquant verify`
#   make verilator   the same on Verilator
#   make cocotb      the cocotb test on Icarus
#   make dpi         the DPI-C testbench on Verilator
#
# The dot units. Add WINDOW=24 to a dot- target, and the fused unit keeps one bit too few.
#   make dot-icarus dot-verilator   the fused unit's file-driven testbench, then `refquant verify`
#   make dot-dpi                    its DPI-C testbench on Verilator
#   make sum-icarus sum-verilator   the integer unit's file-driven testbench, then `refquant verify`
#
#   make synth       synthesis of the quantizer and the dot units with Yosys
#
# The proofs of docs/proof.md. OPTIONS are passed to `refquant prove`.
#   make prove             the quantizer, and then the pipeline
#   make prove-quantizer   the quantizer alone
#   make prove-pipeline    the same in three stages. FAULT=1 and FAULT=2 plant faults, which are refuted.
#   make prove-nvfp4       an NVFP4 quantizer from INPUT, bfloat16 or float32. This one may not finish.

REFQUANT ?= refquant
PYTHON ?= python3
LEVEL = standard
FAULT =
WINDOW = 25
INPUT = bfloat16
OPTIONS =

UNIT = mxfp4_quantizer
GOLDEN = build/golden-$(LEVEL)
DOTS = build/dots-$(LEVEL)
SUMS = build/sums-$(LEVEL)
PLANT = $(if $(FAULT),+fault=$(FAULT))
VERILATE = verilator --binary -j 0 -I$(<D) --Mdir build/$@/obj -o sim

# The verifier runs even if the testbench has failed, because it says more.
define simulate
rm -f build/$@/codes.hex build/$@/scales.hex
$(1) +golden=$(GOLDEN) +dumps=build/$@ $(PLANT); status=$$?; \
$(REFQUANT) verify $(GOLDEN) --codes build/$@/codes.hex --scales build/$@/scales.hex && exit $$status
endef

define simulate_dots
rm -f build/$@/values.out
$(1) +golden=$(DOTS) +dumps=build/$@
$(REFQUANT) verify $(DOTS) --values build/$@/values.out
endef

define simulate_sums
rm -f build/$@/sum.out build/$@/special.out
$(1) +golden=$(SUMS) +dumps=build/$@
$(REFQUANT) verify $(SUMS) --sum build/$@/sum.out --special build/$@/special.out
endef

FLOWS = icarus verilator cocotb dpi dot-icarus dot-verilator dot-dpi sum-icarus sum-verilator
.PHONY: all $(FLOWS) synth prove prove-quantizer prove-pipeline prove-nvfp4 clean
all: $(FLOWS)

$(GOLDEN)/manifest.json:
	$(REFQUANT) vectors mxfp4 --input bfloat16 --level $(LEVEL) --c-model --out $(GOLDEN)

icarus: $(GOLDEN)/manifest.json
	mkdir -p build/$@
	iverilog -g2012 -I $(GOLDEN) -o build/$@/sim tb_files.sv $(UNIT).sv
	$(call simulate,vvp -n build/$@/sim)

verilator: $(GOLDEN)/manifest.json
	mkdir -p build/$@
	$(VERILATE) tb_files.sv $(UNIT).sv > build/$@/build.log
	$(call simulate,build/$@/obj/sim)

cocotb:
	$(PYTHON) tb_cocotb.py build/$@ +level=$(LEVEL) $(PLANT)

# Verilator compiles C files from inside its own folder, three levels down.
dpi: $(GOLDEN)/manifest.json
	mkdir -p build/$@
	$(VERILATE) tb_dpi.sv $(UNIT).sv ../../../$(GOLDEN)/model.c > build/$@/build.log
	build/$@/obj/sim +dumps=build/$@ +verilator+seed+1 $(PLANT)

$(DOTS)/manifest.json:
	$(REFQUANT) vectors mxfp8_e4m3 --op dot --accumulator b200 --level $(LEVEL) --c-model --out $(DOTS)

dot-icarus: $(DOTS)/manifest.json
	mkdir -p build/$@
	iverilog -g2012 -I $(DOTS) -Ptb_dot_files.WINDOW=$(WINDOW) -o build/$@/sim tb_dot_files.sv mxfp8_dot.sv
	$(call simulate_dots,vvp -n build/$@/sim)

dot-verilator: $(DOTS)/manifest.json
	mkdir -p build/$@
	$(VERILATE) -GWINDOW=$(WINDOW) tb_dot_files.sv mxfp8_dot.sv > build/$@/build.log
	$(call simulate_dots,build/$@/obj/sim)

dot-dpi: $(DOTS)/manifest.json
	mkdir -p build/$@
	$(VERILATE) -GWINDOW=$(WINDOW) tb_dot_dpi.sv mxfp8_dot.sv ../../../$(DOTS)/model.c > build/$@/build.log
	build/$@/obj/sim +verilator+seed+1

$(SUMS)/manifest.json:
	$(REFQUANT) vectors e4m3 --op dot --lanes 32 --output integer --sum-bits 43 --level $(LEVEL) --out $(SUMS)

sum-icarus: $(SUMS)/manifest.json
	mkdir -p build/$@
	iverilog -g2012 -I $(SUMS) -o build/$@/sim tb_sum_files.sv e4m3_sum.sv
	$(call simulate_sums,vvp -n build/$@/sim)

sum-verilator: $(SUMS)/manifest.json
	mkdir -p build/$@
	$(VERILATE) tb_sum_files.sv e4m3_sum.sv > build/$@/build.log
	$(call simulate_sums,build/$@/obj/sim)

synth: $(patsubst %,build/%.stat,$(UNIT) mxfp8_dot e4m3_sum)
	cat $^

# Without -noshare, Yosys spends many minutes looking for shifters that the lanes could share.
build/%.stat: %.sv
	mkdir -p build
	yosys -q -p 'read_verilog -sv $<; synth -noshare -top $*; check -assert; tee -o $@ stat'

PORTS = --port input=in_data --port codes=out_codes --port scales=out_scale \
	--clock clk --in-valid in_valid --out-valid out_valid

prove: prove-quantizer prove-pipeline

prove-quantizer: $(GOLDEN)/manifest.json
	$(REFQUANT) prove $(GOLDEN) $(UNIT).sv --top $(UNIT) $(PORTS) --reset reset --latency 1 $(OPTIONS)

prove-pipeline: $(GOLDEN)/manifest.json
	$(REFQUANT) prove $(GOLDEN) mxfp4_pipeline.sv --top mxfp4_pipeline $(PORTS) --reset-n rst_n --latency 3 \
		$(if $(FAULT),--parameter FAULT=$(FAULT)) $(OPTIONS)

build/nvfp4-%/manifest.json:
	$(REFQUANT) vectors nvfp4 --input $* --level smoke --out $(@D)

prove-nvfp4: build/nvfp4-$(INPUT)/manifest.json
	$(REFQUANT) prove $(<D) nvfp4_quantizer.sv --top nvfp4_quantizer \
		--parameter BITS=$(if $(filter float32,$(INPUT)),32,16) $(OPTIONS)

clean:
	rm -rf build
