/* Nothing unwinds, and the shim has a size to keep to. */
SECTIONS { /DISCARD/ : { *(.eh_frame .eh_frame_hdr .ARM.exidx* .ARM.extab* .comment .note.*) } } INSERT AFTER .text;
