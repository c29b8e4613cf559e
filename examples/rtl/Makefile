# The worked example of docs/rtl.md. Add FAULT=13 to a simulation, and lane 13 rounds ties away from zero.
#
#   make icarus      the file-driven testbench on Icarus, then `refquant verify`
#   make verilator   the same on Verilator
#   make cocotb      the cocotb test on Icarus
#   make dpi         the DPI-C testbench on Verilator
#   make synth       synthesis with Yosys

REFQUANT ?= refquant
PYTHON ?= python3
LEVEL = standard
FAULT =

UNIT = mxfp4_quantizer
GOLDEN = build/golden-$(LEVEL)
PLANT = $(if $(FAULT),+fault=$(FAULT))
VERILATE = verilator --binary -j 0 -I$(GOLDEN) --Mdir build/$@/obj -o sim

# The verifier runs even if the testbench has failed, because it says more.
define simulate
rm -f build/$@/codes.hex build/$@/scales.hex
$(1) +golden=$(GOLDEN) +dumps=build/$@ $(PLANT); status=$$?; \
$(REFQUANT) verify $(GOLDEN) --codes build/$@/codes.hex --scales build/$@/scales.hex && exit $$status
endef

.PHONY: all icarus verilator cocotb dpi synth clean
all: icarus verilator cocotb dpi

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

synth:
	mkdir -p build
	yosys -q -p 'read_verilog -sv $(UNIT).sv; synth -top $(UNIT); check -assert; tee -o build/synth.txt stat'
	cat build/synth.txt

clean:
	rm -rf build
